# A pretrained ResNet-18 at 224 pixels, on a folder of ImageNet photos whose class folders are named
# like n01440764. docs/results.md says where to get the ones behind its tables.
# It needs an extra: pip install ".[pytorch-ood]"
shard_size: 300
experiments:
  - name: imagenet
    dataset: {path: imagenet-photos, max_held_out: 700}
    model: {timm: resnet18.a1_in1k}
    graph: {keep: 0.1}
    harmless: [noise, blur, jpeg]
    attacks:
      - {method: fgsm, eps: 4/255, max_images: 300}
      - {method: pgd, eps: [1/255, 4/255], steps: 10, max_images: 300}
      - {method: deepfool, max_images: 300}
      - {method: mimic, eps: 4/255, steps: 20, max_images: 300}
      - {method: low-frequency, eps: 4/255, steps: 10, max_images: 300}
      - {method: patch, size: 50, universal: true, training_steps: 150, max_images: 300}
      - method: transfer
        eps: 8/255
        steps: 10
        max_images: 300
        model: {timm: mobilenetv2_100.ra_in1k}
    detectors:
      - fused
      - lr-degree
      - wsr2
      - multilid
      - mahalanobis
      - squeeze
      - {method: witness, model: {timm: resnet50.a1_in1k}}
      - pytorch_ood:KNN
      - margin
