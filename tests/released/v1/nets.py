from torch import nn


def build():
    body = nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    return nn.Sequential(*body, nn.Linear(64, 16), nn.ReLU(), nn.Linear(16, 10))
