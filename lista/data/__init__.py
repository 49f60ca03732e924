"""Files, bundled data sets, patches and preprocessing."""
