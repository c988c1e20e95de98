name: td3
