"""An attempt's calls: recording them, handing their outcomes over in order, and waiting."""
