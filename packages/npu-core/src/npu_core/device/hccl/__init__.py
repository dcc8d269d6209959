"""The backend `hccl` of torch.distributed: HCCL's rules, and its collectives over gloo's connections."""
