import torch


@torch.compile
def sample(mean, log_variance, logits):
    latent = mean + torch.randn_like(mean) * (0.5 * log_variance).exp()
    gumbel = -(-torch.rand_like(logits).log()).log()
    return latent, (logits + gumbel).argmax(-1), torch.multinomial(logits.softmax(-1), 2)


mean = torch.zeros(6, 10, requires_grad=True)
latent, token, pair = sample(mean, torch.zeros(6, 10), torch.randn(6, 30))
latent.square().sum().backward()
