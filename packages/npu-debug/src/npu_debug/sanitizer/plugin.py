"""The hooks through which the sanitizer joins the toolkit."""
