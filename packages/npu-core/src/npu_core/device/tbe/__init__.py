"""What scripts get for `import tbe`. Of this package of CANN, kernel libraries use only the sizes of the chip."""
