"""From a file to a model's input: formats, bit depths and transforms."""
