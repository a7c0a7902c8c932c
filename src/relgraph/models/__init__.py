"""Building, training, saving and loading classifiers."""
