"""The one seam: where the training rows live. The layers above see only sums."""
