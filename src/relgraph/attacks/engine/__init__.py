"""The batched gradient search that the bounded attacks are settings of."""
