"""A user's density as a function of one vector of free numbers."""
