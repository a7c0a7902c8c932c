# A small CNN on CIFAR-10, with and without a robust witness, against attackers who know the guard.
# It downloads DINOv2-small and a ResNet-18, and takes over two hours of one core.
experiments:
  - &cifar10
    name: cifar10-8
    dataset: {name: cifar10, max_train: 25000, max_held_out: 2000}
    model:
      name: cnn
      train: {epochs: 10, learning_rate: 2e-3, augment: [shift, mirror]}
    graph: {depth: head}
    robust_witness: {eps: 8/255, epochs: 6}
    harmless: [noise, jpeg]
    attacks:
      - &pgd {method: pgd, eps: [2/255, 8/255], max_images: 400}
      - &eot {method: eot, eps: 4/255, max_images: 400}
      - &mimic {method: mimic, eps: 8/255, max_images: 400}
      - &low {method: low-frequency, eps: 8/255, max_images: 400}
      - &sparse {method: sparse, eps: 8, max_images: 400}
      - &patch {method: patch, size: 5, max_images: 400}
      - &aware
        method: adaptive
        against: [fused, plain]
        attacker: [file, source]
        eps: 8/255
        steps: 40
        targets: 1
        max_images: 100
      - {<<: *aware, name: asking, attacker: queries, queries: 400, max_images: 40}
    detectors:
      - {method: fused, learns_from: drawn}  # as Guard.fit makes it
      - {name: plain, method: fused, learns_from: drawn, evidence: {robust-witness: false}}
  - <<: *cifar10
    name: cifar10-2
    robust_witness: {eps: 2/255, epochs: 6}
    attacks:
      - *pgd
      - *eot
      - *mimic
      - *low
      - *sparse
      - *patch
      - {<<: *aware, attacker: file, eps: 2/255}
