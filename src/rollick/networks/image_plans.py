"""These plans say which convolutions an image gets. Workers read them, so JAX stays out."""

# Filters, kernel and stride of each convolution, by the least image side that they suit.
CONVOLUTIONS = {
    64: ((32, 8, 4), (64, 4, 2), (64, 3, 1)),  # Mnih et al. 2015
    32: ((16, 4, 4), (32, 4, 2), (32, 3, 1)),
    16: ((16, 4, 2), (32, 3, 1)),
    3: ((16, 3, 1),),  # Young and Tian 2019
    1: ((16, 1, 1),),
}
