"""The built-in attacks, by name."""

ATTACKS = {
    "fgsm": "relgraph.attacks.gradient:Fgsm",
    "bim": "relgraph.attacks.gradient:Bim",
    "pgd": "relgraph.attacks.gradient:Pgd",
    "pgd-l2": "relgraph.attacks.gradient:PgdL2",
    "cw": "relgraph.attacks.carlini_wagner:CarliniWagner",
    "deepfool": "relgraph.attacks.deepfool:DeepFool",
    "square": "relgraph.attacks.ensemble:Square",
    "autoattack": "relgraph.attacks.ensemble:AutoAttack",
}
