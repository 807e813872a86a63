# Runs /data/recipes/nightly.yaml each night on one GPU type, in the image from docker/Dockerfile.gpu.
# Let the suite keep its state on the volume:
#   require_gpu: true
#   baselines: /data/baselines
#   history: /data/history.jsonl
# Each night gets a folder under /data/runs, which nothing here deletes.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: trt-pipeline-nightly
spec:
  schedule: "17 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600
  jobTemplate:
    spec:
      activeDeadlineSeconds: 21600
      # A pod that is evicted is replaced, and resumes. A verdict or a wrong suite file is final.
      backoffLimit: 3
      podFailurePolicy:
        rules:
          - action: FailJob
            onExitCodes: {containerName: suite, operator: In, values: [1, 2]}
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
          # Timings are compared only on the baseline's GPU. NVIDIA's GPU feature discovery sets this label.
          nodeSelector:
            nvidia.com/gpu.product: NVIDIA-L4
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: suite
              image: registry.example.com/trt-pipeline:gpu
              args: [suite, /data/recipes/nightly.yaml, -o, /data/runs/$(JOB_NAME), --resume]
              env:
                - name: JOB_NAME
                  valueFrom:
                    fieldRef:
                      fieldPath: metadata.labels['batch.kubernetes.io/job-name']
                - {name: TRT_PIPELINE_CACHE, value: /data/cache}
              resources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {memory: 16Gi, nvidia.com/gpu: 1}
              volumeMounts:
                - {name: data, mountPath: /data}
          volumes:
            - name: data
              persistentVolumeClaim: {claimName: trt-pipeline}
