"""The replica and the experiments for texts, pairs and decoding. The parent package defines the terms."""
