"""Views: slightly changed copies of an input, and how its graph holds up across them."""
