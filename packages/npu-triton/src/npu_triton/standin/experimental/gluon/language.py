"""`triton.experimental.gluon.language`. It is empty, since no Gluon kernel can be defined."""
