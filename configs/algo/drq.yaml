name: drq
