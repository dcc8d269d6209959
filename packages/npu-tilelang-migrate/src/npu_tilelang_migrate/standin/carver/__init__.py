"""`tilelang.carver`, for what scripts ask about their device."""
