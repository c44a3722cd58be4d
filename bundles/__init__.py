"""The MONAI bundles that ship with trusseg."""
