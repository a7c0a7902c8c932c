# A small CNN on CIFAR-10, with and without a robust witness, against attackers who know the guard.
# It downloads DINOv2-small and a ResNet-18, takes about four hours of one core, and needs:
# pip install ".[hopskipjump]"
experiments:
  - &cifar10
    name: cifar10-8
    dataset: {name: cifar10, max_train: 25000, max_held_out: 2000}
    model:
      name: cnn
      train: {epochs: 10, learning_rate: 2e-3, augment: [shift, mirror]}
    graph: {depth: head}
    robust_witness: {eps: 8/255, epochs: 32}
    harmless: [noise, jpeg]
    attacks:  # those of cifar10.yaml, on fewer images
      - &fgsm {method: fgsm, eps: 8/255, max_images: 400}
      - &pgd {method: pgd, eps: [2/255, 8/255], max_images: 400}
      - &deepfool {method: deepfool, max_images: 400}
      - &cw {method: cw, max_images: 400}
      - &eot {method: eot, eps: 4/255, max_images: 400}
      - &mimic {method: mimic, eps: [4/255, 8/255], max_images: 400}
      - &low {method: low-frequency, eps: 8/255, max_images: 400}
      - &sparse {method: sparse, eps: 8, max_images: 400}
      - &patch {method: patch, size: 5, max_images: 400}
      - &transfer
        method: transfer
        eps: 8/255
        max_images: 400
        model:
          name: cnn
          args: {activation: gelu}
          train: {epochs: 5, learning_rate: 2e-3, augment: [shift, mirror]}
      - &square {method: square, eps: 8/255, queries: 1000, max_images: 400}
      - &hop {method: hopskipjump, eps: 1, steps: 12, max_images: 150}
      - &aware {method: adaptive, eps: 8/255, steps: 40, targets: 1, max_images: 100}
      - {<<: *aware, name: others, attacker: [source, queries], queries: 400}
      - {<<: *aware, name: plain, against: plain, eps: [2/255, 8/255]}
    detectors:
      - {method: fused, learns_from: drawn}  # as Guard.fit makes it
      - {name: plain, method: fused, learns_from: drawn, evidence: {robust-witness: false}}
  - <<: *cifar10
    name: cifar10-2
    robust_witness: {eps: 2/255, epochs: 3, side: 64}
    attacks:
      [*fgsm, *pgd, *deepfool, *cw, *eot, *mimic, *low, *sparse, *patch, *transfer, *square, *hop,
       {<<: *aware, eps: 2/255}]
