# A pretrained ViT-Tiny and a ConvNeXt-Atto, on the photos of config/imagenet.yaml.
shard_size: 300
experiments:
  - &vit
    name: vit
    model: {timm: vit_tiny_patch16_224.augreg_in21k_ft_in1k}
    dataset: {path: imagenet-photos, max_held_out: 500}
    harmless: [noise]
    attacks:
      - {method: fgsm, eps: 4/255, max_images: 250}
      - {method: pgd, eps: 1/255, steps: 10, max_images: 250}
      - {method: low-frequency, eps: 4/255, steps: 10, max_images: 250}
      - {method: patch, size: 50, universal: true, training_steps: 150, max_images: 250}
    detectors:
      - fused
      - lr-degree
      - lr-importance
      - lr-edges
      - wsr1
      - wsr2
      - lid
      - rsa
      - mahalanobis
      - squeeze
      - lr-activations
      - margin
  - <<: *vit
    name: convnext
    model: {timm: convnext_atto.d2_in1k}
