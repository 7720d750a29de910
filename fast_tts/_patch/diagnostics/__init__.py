"""Tools that measure and check a model. Generating speech needs none of them."""
