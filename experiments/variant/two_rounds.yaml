# @package _global_
dar: {rounds: 2}
