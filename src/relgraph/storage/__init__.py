"""Tables of rows, and the versioned files that hold them."""
