"""Where a dataset's images come from: a name, class folders or an .npz."""
