"""What users hand to a guard: tensors, loaders, files and folders, with or without labels."""
