"""Whether a kernel fits UB when the vendor's compiler builds it."""
