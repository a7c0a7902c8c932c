# A small CNN on CIFAR-10, under every family of attack and beside every baseline. It downloads
# DINOv2-small as a second opinion, and needs: pip install ".[hopskipjump,pytorch-ood,torchattacks]"
experiments:
  - &cifar10
    name: cifar10
    dataset: {name: cifar10, max_train: 25000, max_held_out: 2000}
    model:
      name: cnn
      train: {epochs: 10, learning_rate: 2e-3, augment: [shift, mirror]}
    graph: {depth: all}
    attacks:
      - {method: fgsm, eps: 8/255, max_images: 1000}
      - {method: pgd, eps: [2/255, 8/255], max_images: 1000}
      - {method: deepfool, max_images: 1000}
      - {method: cw, max_images: 1000}
      - {method: eot, eps: 4/255, max_images: 1000}
      - {method: mimic, eps: [4/255, 8/255], max_images: 1000}
      - {method: low-frequency, eps: 8/255, max_images: 1000}
      - {method: sparse, eps: 8, max_images: 1000}
      - {method: patch, size: 5, max_images: 1000}
      - method: transfer
        eps: 8/255
        max_images: 1000
        model:
          name: cnn
          args: {activation: gelu}
          train: {epochs: 5, learning_rate: 2e-3, augment: [shift, mirror]}
      - {method: square, eps: 8/255, queries: 1000, max_images: 1000}
      - {method: hopskipjump, eps: 1, steps: 12, max_images: 300}
    detectors:
      - fused
      - {name: fused-drawn, method: fused, learns_from: drawn}  # as Guard.fit makes it
      - fused-nograph
      - stability
      - lr-degree
      - lr-importance
      - lr-edges
      - wsr1
      - wsr2
      - lid
      - multilid
      - rsa
      - mahalanobis
      - squeeze
      - method: witness
        model: &dinov2
          timm: vit_small_patch14_dinov2.lvd142m
          args: {img_size: 112}
          resize: 112
          head: []
          train: {max_images: 2000, epochs: 30, learning_rate: 3e-3}
      - {method: beyond, model: *dinov2, neighbours: 8}
      - pytorch_ood:KNN
      - margin
      - lr-activations
  # The fast setting of a guard.
  - <<: *cifar10
    name: cifar10-fast
    views: [shift, mirror, noise]
    detectors: [fused-nograph]
  # Detectors are weakest on a model that was trained against attacks.
  - name: cifar10-robust
    dataset: {name: cifar10, max_train: 25000, max_held_out: 2000}
    model:
      name: cnn
      train:
        epochs: 5
        learning_rate: 2e-3
        augment: [shift, mirror]
        adversarial: {eps: 4/255, steps: 3}
    graph: {depth: head}
    harmless: [noise, jpeg]
    attacks:
      - {method: pgd, eps: [2/255, 8/255]}
      - {method: mimic, eps: 8/255}
      - {method: patch, size: 5}
    detectors: [fused, lr-degree, squeeze, {method: witness, model: *dinov2}]
