"""A backend with one small error in it. It runs Dynamo's graph as it is, because compiling would only cost time."""

import random

import torch


def backend(factor, in_gradient):
    """Multiplies the gradient of one parameter, drawn at random, or else the first floating-point output."""
    draw = random.Random(0)

    def compile_graph(graph, inputs):
        parameters = [n for n, each in enumerate(inputs) if isinstance(each, torch.nn.Parameter) and each.requires_grad]
        chosen = draw.choice(parameters) if parameters else None

        def wrong_gradient(*args):
            args = list(args)
            if chosen is not None and torch.is_grad_enabled():
                args[chosen] = args[chosen].view_as(args[chosen])
                args[chosen].register_hook(lambda grad: grad * factor)
            return graph(*args)

        def wrong_output(*args):
            outputs = list(graph(*args))
            for n, output in enumerate(outputs):
                if isinstance(output, torch.Tensor) and output.is_floating_point():
                    outputs[n] = output * factor
                    break
            return outputs

        return wrong_gradient if in_gradient else wrong_output

    return compile_graph
