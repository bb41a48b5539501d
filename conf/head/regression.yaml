# An MLP that outputs the age directly.
_target_: relage.nets.heads.regression.Regression
hidden: 128         # the hidden layer's dimension
distance: squared   # the loss: squared or absolute error
