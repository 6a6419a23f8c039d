"""The COCO keypoint metrics, and the protocols that feed them."""
