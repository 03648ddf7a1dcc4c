"""Real model code, built from small configs. Each function returns a model and its keyword arguments."""

import torch

TEXT = {
    "vocab_size": 128,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
}


def _tokens(**more):
    ids = torch.randint(3, 128, (2, 16))
    return dict(input_ids=ids, labels=ids, **more)


def _images(size=32):
    return {"x": torch.randn(4, 3, size, size)}


def _decoder(family, **sizes):
    import transformers

    config = transformers.AutoConfig.for_model(family, bos_token_id=1, eos_token_id=2, pad_token_id=0, **sizes)
    return transformers.AutoModelForCausalLM.from_config(config), _tokens()


def llama():
    return _decoder("llama", **TEXT | {"num_hidden_layers": 2}, num_key_value_heads=2)


def qwen2():
    return _decoder("qwen2", **TEXT, num_key_value_heads=2)


def mistral():
    return _decoder("mistral", **TEXT, num_key_value_heads=2, sliding_window=8)


def gpt2():
    return _decoder("gpt2", vocab_size=128, n_embd=64, n_layer=1, n_head=4)


def bert():
    from transformers import BertConfig, BertForMaskedLM

    padded = (torch.arange(16) < torch.tensor([[16], [11]])).long()
    return BertForMaskedLM(BertConfig(**TEXT)), _tokens(attention_mask=padded)


def distilbert():
    from transformers import DistilBertConfig, DistilBertForMaskedLM

    return DistilBertForMaskedLM(
        DistilBertConfig(vocab_size=128, dim=64, hidden_dim=128, n_layers=1, n_heads=4)
    ), _tokens()


def t5():
    from transformers import T5Config, T5ForConditionalGeneration

    config = T5Config(
        vocab_size=128, d_model=64, d_kv=16, d_ff=128, num_layers=1, num_heads=4, decoder_start_token_id=0
    )
    return T5ForConditionalGeneration(config), _tokens()


def whisper():
    from transformers import WhisperConfig, WhisperModel

    config = WhisperConfig(d_model=48, encoder_layers=1, decoder_layers=1, encoder_ffn_dim=96, max_source_positions=16)
    return WhisperModel(config).encoder, {"input_features": torch.randn(2, 80, 32)}


def clip():
    from transformers import CLIPVisionConfig, CLIPVisionModel

    return CLIPVisionModel(CLIPVisionConfig(**TEXT, image_size=32, patch_size=8)), {"pixel_values": _images()["x"]}


def vit():
    from timm.models import VisionTransformer

    return VisionTransformer(img_size=32, patch_size=8, embed_dim=64, depth=1, num_heads=4, num_classes=10), _images()


def mixer():
    from timm.models import MlpMixer

    model = MlpMixer(img_size=32, patch_size=8, embed_dim=64, num_blocks=1, num_classes=10)
    torch.nn.init.normal_(model.head.weight, std=0.02)  # it starts at zero, and so would every output
    return model, _images()


def convnext():
    from timm.models import ConvNeXt

    return ConvNeXt(depths=(1, 1, 1, 1), dims=(16, 16, 32, 32), ls_init_value=0.1, num_classes=10), _images()


def efficientnet():
    from torchvision.models.efficientnet import EfficientNet, MBConvConfig

    stages = [MBConvConfig(1, 3, 1, 32, 16, 1), MBConvConfig(4, 5, 2, 16, 24, 1)]
    return EfficientNet(stages, dropout=0.2, num_classes=10), _images()


def resnet():
    from torchvision.models.resnet import BasicBlock, ResNet

    return ResNet(BasicBlock, [1, 1, 1, 1], num_classes=10), _images(64)


def squeezenet():
    from torchvision.models import squeezenet1_1

    return squeezenet1_1(num_classes=10), _images(64)


def mobilenet():
    from torchvision.models import MobileNetV2

    return MobileNetV2(num_classes=10, inverted_residual_setting=[[1, 16, 1, 1], [6, 24, 2, 2]]), _images()
