"""The scripts that make the demo voice: `record`, then `train`. See docs/development.md."""
