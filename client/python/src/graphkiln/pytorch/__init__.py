"""The backend of `torch.compile(model, backend="graphkiln")`. Only this folder imports torch."""
