"""Ways around a fault: workarounds and other releases."""
