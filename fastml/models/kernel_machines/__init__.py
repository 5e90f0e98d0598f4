"""Kernel methods. An item is a sample of any kind that a kernel can compare: a row, a text or an object."""
