# The set-up of Nwaigwe et al. (arXiv 2306.00042): days of GPU time. See docs/clusters.md.
# The CNNs are frozen ImageNet backbones under the head features-4096-1000-10, with the graph on
# the last two layers.
shard_size: 500
quantize: false  # the paper's copies are floats
experiments:
  - name: mlp
    dataset: {name: mnist}
    model: {name: mlp, train: {epochs: 8, learning_rate: 2e-3}}
    attacks:
      - {method: fgsm, eps: 0.1}
      - {method: bim, eps: 0.1}
      - {method: pgd, eps: 0.1}
      - cw
      - deepfool
      - {method: square, eps: 0.1}
      - {method: autoattack, eps: 0.1}
  - &cifar10
    name: mobilenet
    dataset: {name: cifar10}
    model: &backbone
      timm: mobilenetv2_100.ra_in1k
      head: [4096, 1000]
      resize: 224
      train: {epochs: 10, learning_rate: 3e-4}
    # At ε = 8/255, the default.
    attacks: [fgsm, bim, pgd, cw, deepfool, square, autoattack]
  - <<: *cifar10
    name: inception-resnet-v2
    model: {<<: *backbone, timm: inception_resnet_v2.tf_in1k}
  - <<: *cifar10
    name: vgg19
    model: {<<: *backbone, timm: vgg19.tv_in1k}
