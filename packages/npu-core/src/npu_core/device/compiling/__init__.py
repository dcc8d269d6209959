"""`torch.compile` on the simulated device, as torch_npu offers it. Nothing here imports Dynamo before a script does."""
