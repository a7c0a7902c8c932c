# The quick start: 5,000 MNIST digits that come with the install. See README.md in this folder.
experiments:
  - name: digits
    dataset: {name: mnist-5k}
    model: {name: mlp, train: {epochs: 30, learning_rate: 2e-3}}
    attacks:
      - {method: fgsm, eps: 0.1}
      - {method: pgd, eps: [0.05, 0.1]}
      - deepfool
      - {method: mimic, eps: 0.15}
      - sparse
    harmless: [noise, jpeg, resample]
