# The paper's MLP on all of MNIST, under all eight attacks. It needs: pip install ".[torchattacks]"
quantize: false  # the paper's copies are floats
experiments:
  - name: mnist
    dataset: {name: mnist}
    model: {name: mlp, train: {epochs: 8, learning_rate: 2e-3}}
    views: [shift, mirror, rotate, blur, median, noise]  # for `stability`
    attacks:
      - {method: fgsm, eps: 0.1}
      - {method: bim, eps: 0.1}
      - {method: pgd, eps: 0.1}
      - {method: pgd-l2, eps: 2}
      - cw
      - deepfool
      - {method: square, eps: 0.1, max_images: 2000}
      - {method: autoattack, eps: 0.1, max_images: 2000}
