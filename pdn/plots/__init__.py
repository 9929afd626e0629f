"""Pictures of specs and results. Slow to import, so imported only when someone plots."""
