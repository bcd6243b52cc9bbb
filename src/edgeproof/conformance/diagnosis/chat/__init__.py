"""The replica and the experiments for conversations. The parent package defines the terms."""
