"""`pdn.export`: a board and its load as a SPICE deck."""
