# docker compose -f compose.yaml -f compose.cuda.yaml up --detach --wait
services:
  worker:
    image: haustra:cuda
    build:
      args:
        TORCH: cu130
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
