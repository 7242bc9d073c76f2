"""An emulator of your own. From this folder: climtail submit DATA -o out --method own_emulator:Emulator"""

import torch
import xarray as xr

from climtail import Experiment, Preparation, Samples, Scenario, nn, predict_daily


class Network(torch.nn.Module):
    """Features of the forcings and the season, which each cell scales in its own way."""

    def __init__(self, preparation: Preparation, width: int = 32) -> None:
        super().__init__()
        self.features = torch.nn.Linear(len(preparation.inputs), width)
        self.scales = torch.nn.Embedding(preparation.cells, width)
        self.head = torch.nn.Linear(width, len(preparation.units))
        torch.nn.init.ones_(self.scales.weight)

    def forward(self, inputs: torch.Tensor, cells: torch.Tensor) -> torch.Tensor:
        return self.head(self.features(inputs).tanh() * self.scales(cells))


class Emulator:
    def fit(self, training: Experiment) -> xr.Dataset:
        samples = Samples(training, most=1_000_000)
        with nn.seeded(0):
            network = Network(samples.preparation)

        def loss(inputs: torch.Tensor, cells: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
            return torch.nn.functional.mse_loss(network(inputs, cells), targets)

        phase = nn.Phase(torch.optim.Adam(network.parameters(), 3e-3), loss)
        nn.train(network, [phase], samples, nn.Options(epochs=3, batch=1024, schedule="cosine", threads=1))
        return samples.preparation.parameters.merge(nn.weights_of(network))

    def predict(
        self, parameters: xr.Dataset, training: Experiment, scenario: Scenario, member: int
    ) -> xr.Dataset:
        network = nn.load_weights(Network(Preparation(parameters)), parameters)
        return predict_daily(nn.Predictor(network), parameters, training, scenario)
