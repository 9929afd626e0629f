"""From a failure to its remedy: `pdn.sensitivity` and `pdn.fix`."""
