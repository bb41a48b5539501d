# In the manner of DCDL: an age distribution per attribute class, mixed by the predicted class.
_target_: relage.nets.heads.conditional.ConditionalDistribution
attribute: gender         # a label column, needed only in training
class_count: 2            # its number of distinct values; 5 for UTKFace's or MORPH's ethnicity
sigma: 2.0                # as in head=dldl
l1_weight: 1.0
conditional_weight: 1.0   # the loss weight of the labeled class's age distribution
attribute_weight: 1.0     # the loss weight of the class prediction
