name: densenet121.tv_in1k
