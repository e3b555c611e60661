"""The starter model's relation weights. configs/starter.yaml loads them, and docs/starter.md describes them."""
