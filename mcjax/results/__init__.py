"""What runs return, and the verdict on them."""
