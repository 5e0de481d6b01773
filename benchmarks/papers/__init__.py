"""The experiments of the TOLL and MSIDA papers, and an ablation of the default pipeline. See docs/method.md."""
