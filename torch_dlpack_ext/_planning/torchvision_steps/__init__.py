"""torchvision's datasets and transforms. Only a program that uses one imports these modules."""
